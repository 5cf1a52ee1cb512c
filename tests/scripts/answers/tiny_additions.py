"""Each addition costs far more to queue than to run."""

from mxnet import np, npx

npx.set_np()
counts = np.zeros(4)
for _ in range(3000):
    counts = counts + 1  # the addition
npx.waitall()
