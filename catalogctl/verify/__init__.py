"""Decides what may be served. No other package decides trust.

The inputs are bytes from a registry that nobody trusts, a policy, the last record that the reader has seen of each
label, and the time (`inputs.py`). Nothing here reads a store, starts a thread or looks at a clock. A function that
needs bytes which it was not given raises `Missing`, which names them; `catalogctl.fetch` gets them and calls it again.

A label, such as production, is a chain of signed records, each in a numbered round. The newest gives each scope (a
cell, or one tenant of a cell) an entry, which names a bundle. A rollback or an abort holds a bundle out of a scope. A
break-glass is an on-call's promotion that skips gates, and expires. docs/reference/glossary.md has the other words.

Start at `what_is_served.label_view`. It runs checks 1 to 19 in this order, and the code of each says "Check N".

Of all bytes (`inputs.py`). If this fails, so does the check that needed them:

 1. They match the digest and the size by which they were named.

Of the label's newest record (`chain.py`). If one of these fails, the whole label fails:

 2. The record names this domain, product, label and round.
 3. It is signed by a role that may take its action (`signatures.py` says who signed).
 4. It follows from the record before it by its declared changes alone.
 5. It was built on the record that this reader saw last, if any, by steps that pass checks 2 to 4. Or it takes
    the place of that record, which was forced in a mirror, and keeps its undos (`forced_moves.py`).

Of each scope's entry (`entries.py`). If one of these fails, only that scope fails:

 6. The record that set the entry passes checks 2 and 3, gives this scope this bundle, and is not revoked.
 7. The bundle is whole, and is for this product.
 8. A publisher signed the bundle, or it is an operator's edit of one that a publisher signed (`bundles.py`,
    `ownership.py`, `edit_bounds.py`).
 9. The policy revokes nothing in the bundle (`bundles.py`), and none of its settings is refused (`privileges.py`).

Of the promotion and the evidence that it names (`gates.py`). These too fail only that scope. Checks 10 to 16 run
where the policy asks for them. A break-glass skips 12 to 16, and a rollback skips 15 and 16:

10. egress: the policy lists each class of network access that a tool declares.
11. toolReview: the role that the gate names reviewed each toolset or serving config that needs it (`privileges.py`).
12. eval: an evaluator attested one run that meets all of the gate (`eval_gate.py`).
13. approvals: enough signers approved, and none of them wrote or moved the bundle. For this and check 11, a witness
    may vouch for approvals in pull requests (`witnessed_reviews.py`).
14. signedWeights: a builder signed the weights and the image.
15. after: the bundle was served by the earlier label for long enough.
16. freeze: the move was made outside every freeze.
17. A break-glass lasts at most 24 hours, and has not expired. After that, the scope gets its earlier bundle.

Of what a request then gets (`what_is_served.py`). These choose among bundles that have passed, and refuse nothing:

18. A bundle that is held for a scope does not reach it by way of its cell, a canary or an expired break-glass
    (`holds.py`). The scope gets an earlier bundle instead (`earlier_bundles.py`).
19. A canary runs only beside the production entry that it began with, and only while that passes.

Of the label's age (`chain.py`), which callers ask the view for. If this fails, `catalogctl verify` fails and readers
keep serving:

20. maxAge: the newest record is recent, and is not dated in the future.

Only for `catalogctl verify --history` and `--weights`:

21. Every earlier record passes checks 2 to 4, and each rollback restores a promotion among them (`chain.py`).
22. A folder of weights has the bundle's digest (`bundles.py`).

Only for an attempt that goes on with an earlier bundle, which must also pass checks 6 to 17 today:

23. The scope was served that bundle, and it is not held out of the scope or its cell (`served_before.py`).

Of each record of the published policy's chain, before any label is read. One that fails this is ignored:

24. Its signer has the right under the version then in force, and a version has the admins' threshold of the one
    before it and its own (`policy_steps.py`, `admins.py`).

Only for `catalogctl verify --history` and `catalogctl report`, with a published policy:

25. Each past move passes checks 3 and 6 to 17 at its own time, under the policy of its day (`past_moves.py`).
"""
