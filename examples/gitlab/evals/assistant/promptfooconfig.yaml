# One folder for each product. The pipeline writes bundle.cjs beside this file.
providers: [file://bundle.cjs]
prompts: ["{{question}}"]
tests:
  - vars: {question: "What is the capital of France?"}
    assert: [{type: icontains, value: paris}]
  - vars: {question: "What is 17 + 25?"}
    assert: [{type: contains, value: "42"}]
