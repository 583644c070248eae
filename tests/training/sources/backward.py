import numpy as np
import torch


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(ctx, grad_output):
        (x,) = ctx.saved_tensors
        s = x.sigmoid()
        return grad_output * s * (1 + x * (1 - s))


class Rescale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps):
        inverse = (x.float().square().mean(-1, keepdim=True) + eps).rsqrt()
        unit = x * inverse
        ctx.save_for_backward(unit, inverse, weight)
        return unit * weight

    @staticmethod
    def backward(ctx, dy):
        unit, inverse, weight = ctx.saved_tensors
        dweight = (dy * unit).flatten(0, -2).sum(0)
        dunit = dy * weight
        dx = inverse * (dunit - unit * (dunit * unit).mean(-1, keepdim=True))
        return dx, dweight, None


class Flip(torch.autograd.Function):
    """Its gradient is not its derivative, on purpose. So is the next one's."""

    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return -grad


class Snap(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return (x > 0).to(x.dtype)

    @staticmethod
    def backward(ctx, grad):
        return grad


def affine_forward(x, w, b):
    return x @ w + b, (x, w)


def affine_backward(dout, cache):
    x, w = cache
    dx = dout @ w.T
    dw = x.T @ dout
    db = dout.sum(axis=0)
    return dx, dw, db


def squash(x):
    return 1 / (1 + np.exp(-x))


def squash_backward(dy, y):
    return dy * y * (1 - y)


class Parameter:
    def __init__(self, data):
        self.data, self.grad = data, np.zeros_like(data)


class Table:
    def __init__(self, vocab_size, d_model):
        self.rows = Parameter(np.random.randn(vocab_size, d_model))

    def forward(self, ids):
        self.ids = ids
        return self.rows.data[ids]

    def backward(self, dout):
        np.add.at(self.rows.grad, self.ids, dout)


class Averaging:
    """It divides by the batch here, and takes its own step."""

    def __init__(self, n_in, n_out):
        self.W, self.b = np.random.randn(n_in, n_out), np.zeros((1, n_out))

    def forward(self, a):
        self.a = a
        return a @ self.W + self.b

    def backward(self, dz, lr):
        self.dW, self.db = self.a.T @ dz / len(dz), dz.mean(0, keepdims=True)
        da = dz @ self.W.T
        self.W -= lr * self.dW
        return da


class Bend:
    def forward(self, x):
        self.out = np.tanh(x)
        return self.out

    def backward(self, grad):
        return grad * (1 - self.out**2)


class Twice:
    def __init__(self):
        self.layers = [Bend(), Bend()]

    def forward(self, x):
        return x + self.layers[1].forward(self.layers[0].forward(x))

    def backward(self, dout):
        return dout + self.layers[0].backward(self.layers[1].backward(dout))


class Classifier:
    """It is handed its weights. It returns probabilities, and is given the gradient for its logits."""

    def __init__(self, W):
        self.params, self.grads = [W], [np.zeros_like(W)]

    def forward(self, x):
        self.x, e = x, np.exp(x @ self.params[0])
        return e / e.sum(-1, keepdims=True)

    def backward(self, dlogits):
        self.grads[0][...] = self.x.T @ dlogits
        return dlogits @ self.params[0].T


class Widen:
    def __init__(self, width):
        self.up = np.random.randn(width, 2 * width)

    def forward(self, x):
        return x @ self.up

    def backward(self, dy):
        return dy @ self.up.T


class Mix:
    """It returns its gradients in another order than it takes its inputs."""

    def forward(self, value, key):
        self.value, self.key = value, key
        return value * key**2

    def backward(self, dout):
        dk, dv = 2 * dout * self.value * self.key, dout * self.key**2
        return dk, dv


def layer_forward(x, params, causal=False):
    h = x @ params["W"] + params["b"]
    return np.tril(h) if causal else h, x


def layer_backward(dout, cache, params, causal=False):
    dh = np.tril(dout) if causal else dout
    return dh @ params["W"].T, {"W": cache.T @ dh, "b": dh.sum(0)}
