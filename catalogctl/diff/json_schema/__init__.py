"""Compares two JSON Schemas, and says which changes break a caller.

`changes.diff_schemas` is the entry point. It lists what was edited, and asks `subschema` to prove that every value
which was valid still is. The proof works on schemas in `normal_form`, and asks `allowed_values` what their keywords
allow.
"""
