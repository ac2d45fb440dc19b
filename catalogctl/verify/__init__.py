"""Decides what may be served. No other package decides trust.

The inputs are bytes from a registry that nobody trusts, a policy, the last record that the reader has seen of each
label, and the time (`inputs.py`). Nothing here reads a store, starts a thread or looks at a clock. A function that
needs bytes which it was not given raises `Missing`, which names them; `catalogctl.fetch` gets them and calls it again.

Start at `view.label_view`. It runs these checks in this order, and the code of each says "Check N".

Of all bytes (`inputs.py`):

 1. They match the digest and the size by which they were named.

Of the label's newest record (`chain.py`). If one of these fails, the whole label fails:

 2. The record names this domain, product, label and round.
 3. It is signed by a role that may take its action (`signatures.py` says who signed).
 4. It follows from the record before it by its declared changes alone.
 5. It was built on the record that this reader saw last, by steps that pass checks 2 to 4.

Of each scope's entry (`entries.py`). If one of these fails, only that scope fails:

 6. The record that set the entry passes checks 2 and 3, gives this scope this bundle, and is not revoked.
 7. The bundle is whole, and is for this product.
 8. A publisher signed the bundle, or it is an operator's edit of one that a publisher signed (`bundles.py`,
    `ownership.py`, `edit_bounds.py`).
 9. Nothing in the bundle is revoked (`bundles.py`).

Of the evidence that the record names (`gates.py`), where the policy asks. A break-glass skips 12 to 16, and a
rollback skips 15 and 16:

10. egress: the policy allows each tool's egress.
11. toolReview: the role reviewed the toolset.
12. eval: an evaluator attested a run that scored enough.
13. approvals: enough signers approved, and none of them wrote or moved the bundle.
14. signedWeights: a builder signed the weights and the image.
15. after: the bundle held the earlier label for long enough.
16. freeze: the move was made outside every freeze.
17. A break-glass lasts at most 24 hours, and has not expired.

Of what a request then gets (`view.py`). These choose among bundles that have passed, and refuse nothing:

18. A bundle that is held for a scope does not reach it by way of its cell, a canary or an expired break-glass
    (`holds.py`).
19. A canary runs only beside the production entry that it began with, and only while that passes.

Of the label's age (`chain.py`). If this fails, `catalogctl verify` fails and readers keep serving:

20. maxAge: the newest record is recent, and is not dated in the future.

Only on request:

21. Every earlier record passes checks 2 to 4, and each rollback restores a promotion among them (`chain.py`).
22. A folder of weights has the bundle's digest (`bundles.py`).
"""
