"""Compares two JSON Schemas, and says which changes break a caller.

`changes.diff_schemas` is the entry point. It joins two independent answers: `edits` lists what was edited, and
`subschema` tries to prove that every value which was valid still is. The proof works on schemas in `normal_form`, and
asks `allowed_values` what their keywords allow.
"""
