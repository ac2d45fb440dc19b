domain: golden.example.com
signers:
  ci: {key: keys/ci.pub}
  release: {key: keys/release.pub}
  pager: {key: keys/pager.pub}
roles: {publisher: [ci], releaser: [release], on-call: [pager]}
labels: {staging: {}, canary: {}, production: {}}
