apiVersion: catalog.corp/v1
kind: TrustPolicy
domain: golden.example.com
signers:
  ci:
    keys:
    - |
      -----BEGIN PUBLIC KEY-----
      MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEcKdcHUxCWo0EyxpvS1poWgwui/K1
      /j+5EYQiFgtYjHxYCx4QXIGo7irs88MG1J44S/wPmWfS1/Uqldyk2l9wLg==
      -----END PUBLIC KEY-----
  release:
    keys:
    - |
      -----BEGIN PUBLIC KEY-----
      MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEVj+Gz72Qx5UaO1VGMMI6+S7d0fYT
      WHS2PZ1r4HSpHrYtUD4sb94Q14uNmKK4JdqgBY86aduAxQO9EmVw96jzXg==
      -----END PUBLIC KEY-----
  evals:
    keys:
    - |
      -----BEGIN PUBLIC KEY-----
      MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEfGzU+hFI+1f77Df6hINrcjlaHZlV
      QkxquqIdzyRInBOPy1SORI6G77f7ZkkKsoXp8PCneg0Bussvu0FcEXbJ1A==
      -----END PUBLIC KEY-----
  eval-lead:
    keys:
    - |
      -----BEGIN PUBLIC KEY-----
      MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEmRB4xCGxmikn+DXe1QNJammYkZV4
      jOes2IryL8c8Z7pmIRiSvqZXgek5lYkxrlRYS1VaQToPkj1iA9eDYoEzlA==
      -----END PUBLIC KEY-----
  security-lead:
    keys:
    - |
      -----BEGIN PUBLIC KEY-----
      MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEyxTd5q0u5EZIpmyOOA89OUHLEXzW
      EetSwIK9xPefErY25ILAwXOpmX4+Eo5zPKOVE922x8Q+PsF8xHY4oNjICw==
      -----END PUBLIC KEY-----
  pager:
    keys:
    - |
      -----BEGIN PUBLIC KEY-----
      MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEwFLTfmKuulSCUTkNy9IPtqYWWJqO
      lDZoS70cTvy3jM25H8hhTux8XjKQdsmVW2z03BGka8XWVJln+W5rIsIieQ==
      -----END PUBLIC KEY-----
  desk:
    keys:
    - |
      -----BEGIN PUBLIC KEY-----
      MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAE6MxuUbIG7hR9eSKjq3jpHqarlUON
      qhKfV46iRXN+a6Tnzw5bQvYJ2zhZLP8AMbuiBzobdYtAAuk+Xh51cZNIZg==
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
  operator:
  - desk
labels:
  staging: {}
  canary: {}
  production: {}
egress:
  payments-proxy-only:
    sideEffects:
    - money
    namespaceLabels:
      platform.example.com/role: payments-proxy
    ports:
    - 8443
