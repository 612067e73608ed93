"""Figures from the TAL paper (arXiv 2603.02280), in percent."""

_PROTOCOLS = ("cifar100-10", "cifar100-20", "imagenet100-10", "imagenet100-20", "food101-10")
# From the results table in the authors' slides: (A_Mean, A_Last) for each protocol above.
_ROWS = {
    ("icarl", "ce"): ((58.76, 45.39), (55.98, 43.20), (43.71, 24.38), (33.45, 17.62), (63.46, 50.13)),
    ("icarl", "tal"): ((60.82, 47.36), (58.68, 44.79), (52.19, 32.78), (42.54, 23.90), (68.57, 56.03)),
    ("foster", "ce"): ((62.04, 49.30), (56.99, 47.34), (48.39, 20.88), (35.67, 15.28), (63.88, 52.60)),
    ("foster", "tal"): ((64.80, 52.76), (58.21, 49.28), (51.49, 23.38), (38.07, 19.72), (64.61, 53.90)),
    ("memo", "ce"): ((61.68, 51.70), (56.98, 48.93), (47.01, 34.98), (34.73, 22.78), (62.25, 54.75)),
    ("memo", "tal"): ((63.81, 52.85), (58.04, 49.86), (51.05, 37.28), (38.76, 26.16), (64.73, 55.83)),
    ("der", "ce"): ((63.53, 50.75), (57.47, 50.34), (52.25, 40.28), (43.95, 25.82), (69.20, 61.42)),
    ("der", "tal"): ((66.33, 53.82), (60.34, 53.49), (54.57, 42.62), (47.80, 29.79), (71.58, 63.98)),
    ("tagfex", "ce"): ((65.97, 55.99), (59.55, 51.48), (54.73, 41.70), (47.32, 31.36), (71.55, 66.67)),
    ("tagfex", "tal"): ((68.68, 57.91), (62.34, 54.70), (57.05, 43.01), (51.08, 35.78), (74.57, 68.64)),
}
MAIN_TABLE = {
    (protocol, method, loss): figures
    for (method, loss), row in _ROWS.items()
    for protocol, figures in zip(_PROTOCOLS, row, strict=True)
}
MAIN_TABLE_CAVEATS = (
    "The paper does not say which classifier it reports (its code reports NME), nor which λ, r and update rule made "
    "each row. Here TAL and ce differ in the loss alone, while the released DER+TAL also drops the auxiliary loss and "
    "weight alignment. Where TAL enters FOSTER, MEMO and TagFex, TagFex's backbone and augmentation, Food-101's split "
    "and the memory outside the two released settings are our reading. Random crops of photos come from a cached "
    "central square."
)

# A_Mean by (λ, r), as summaries of the paper give its ablation.
ABLATION_PROTOCOL = "cifar100-10"
ABLATION_AXES = ("tal.lambda", "tal.r")
ABLATION = {
    (lam, r): a_mean
    for r, row in {0.5: (62.12, 61.27, 61.72), 1: (62.60, 63.36, 62.46), 2: (62.51, 60.24, 62.85)}.items()
    for lam, a_mean in zip((0.99, 0.995, 0.999), row, strict=True)
}
ABLATION_CE = 59.96
ABLATION_CAVEATS = (
    "Which baseline, update rule and classifier made the published table is not known to us. iCaRL and the paper's "
    "update rule are our reading; its ce figure matches no row of the paper's main table. It has no error bars."
)
TIME_OVERHEAD_PERCENT = 0.8
