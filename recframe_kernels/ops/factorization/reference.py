from torch import Tensor


def pair_products(vectors: Tensor) -> Tensor:
    return (vectors.sum(1).square() - vectors.square().sum(1)) / 2
