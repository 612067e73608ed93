# DER+TAL as its authors released it: no auxiliary loss and no weight alignment.
# The `ce` control drops both too, so that it differs in the loss alone.
protocol: imagenet100-10
method: der
der: {aux_weight: 0, weight_align: false}
tal: {lambda: 0.999, r: 0.2, update: released}
seeds: [0, 1, 2]
controls: [ce]
