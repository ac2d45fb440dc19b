apiVersion: catalog.corp/v1
kind: TrustPolicy
domain: golden.example.com
signers:
  ci:
    keys:
    - |
      -----BEGIN PUBLIC KEY-----
      MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAE+Kc8zyujSPCT3nD81Dx3NcBY1tK9
      2Pn9Iij9wYEev4WyI3KMY+pmAPRNZV02nle36z/U4hqXAYeuOb0xKCyBHA==
      -----END PUBLIC KEY-----
  release:
    keys:
    - |
      -----BEGIN PUBLIC KEY-----
      MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEDqQiASEsz7qgMgSFGoRIQa1ZWDO0
      1st90kYvOM3IhSO7wPEm47yA4LXl4XLsCWoATm70RJlJFHqfefMljAUi0w==
      -----END PUBLIC KEY-----
    retired:
    - key: |
        -----BEGIN PUBLIC KEY-----
        MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEs2/rfZwGKh7LCK6EQwaYqk1XdKim
        /70hGuDdOmfR3b/1m1FgU/9Hd7YYnT/7V9vT2a4mhyawaUTdbMKZ+nQGJA==
        -----END PUBLIC KEY-----
      records:
        concierge:staging: sha256:7fd100e538904485bf7906e2cd2456f4c0c96955ef83b08e4a7c3c211d96b5ec
        concierge:canary: sha256:8f22c65d866f865d0802b2283e82e7e4a768455167cea578a044924789cdd836
        concierge:production: sha256:e974015959a05e689c1e8facec31ca10e92867e2f46db246f0a852b370396031
  evals:
    keys:
    - |
      -----BEGIN PUBLIC KEY-----
      MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEoojf1GJB2pC6FzkP6PcALsNsmxni
      vsDk3G+olahgZ5rwHN+0MmJtMgKsk26HM+HJRI1JwHAr1hJEdR3vK2HMcw==
      -----END PUBLIC KEY-----
  eval-lead:
    keys:
    - |
      -----BEGIN PUBLIC KEY-----
      MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAE8VZN9zaVY6/9C8Tj1WBnQe2fLYFm
      lr+ANKOehTsPHMHyovX/yjITJM86Cc32nOPAq5ph7xsot8Hkb5LCJQlg0A==
      -----END PUBLIC KEY-----
  security-lead:
    keys:
    - |
      -----BEGIN PUBLIC KEY-----
      MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAE4Pgoq0KRB9iPpZaNgCl52daMZtg9
      6gE7ZgNRNJ/VPGl5cxqKr0XTeEI2VA1YZdIhZj4GRZv8cxb12o5dLUNtpQ==
      -----END PUBLIC KEY-----
  pager:
    keys:
    - |
      -----BEGIN PUBLIC KEY-----
      MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAENpPSaNDrhC5iQPN10tlbfU5K3jdI
      KgqQbe/nV1FRzrp+zVoMHYF6SfkdQWrtxGg3Dio83WCpw+IMq7nUupN41w==
      -----END PUBLIC KEY-----
roles:
  publisher:
  - ci
  releaser:
  - release
  evaluator:
  - evals
  eval-platform:
  - eval-lead
  security:
  - security-lead
  on-call:
  - pager
labels:
  staging: {}
  canary:
    eval: true
    toolReview: security
  production:
    eval:
      minScore: 0.9
    toolReview: security
    approvals:
      eval-platform: 1
      security: 1
    after:
      label: staging
egress: {}
