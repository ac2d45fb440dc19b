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
        concierge:staging: sha256:1045359522c812c8b8cccb9702868ac5a06e63980a6d62aff0e1c7c0fedbf349
        concierge:canary: sha256:a721875fcbed06a1049ed1578bd314ab15af051d3474f55f1577c065add855c2
        concierge:production: sha256:050c67b6329baf904c007bead2b40ad157294134c24c21ad87a5da0c9030a211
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
