# Does TAL beat the cheap fixes? TAL beside logit adjustment, balanced softmax, BiC, WA and EEIL.
# All are one network with replay and distillation. The three methods run under `ce`, whose trials record the adjustment.
protocol: cifar100-10
method: icarl
tal: {lambda: 0.995, r: 1}
seeds: [0, 1, 2]
controls: [ce, balanced, bic, wa, eeil]
