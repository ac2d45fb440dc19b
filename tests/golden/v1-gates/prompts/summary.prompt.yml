messages:
  - role: system
    content: Summarise {{input}}
