# The λ × r grid on handwritten digits: 30 trials, no download.
protocol: digits
method: icarl
device: cpu
seeds: [0, 1, 2]
controls: [ce]
search:
  kind: grid
  space:
    # The paper's λ of 0.99, 0.995 and 0.999, as shares of its tasks' steps.
    tal.horizon: [0.0215, 0.043, 0.215]
    tal.r: [0.5, 1, 2]
