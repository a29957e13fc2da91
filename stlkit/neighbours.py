"""The vote of nearest neighbours, which both training and evaluation report."""

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

Examples = tuple[np.ndarray, np.ndarray]  # features and their targets


def knn_accuracy(known: Examples, asked: Examples, k: int = 20) -> float:
    classifier = KNeighborsClassifier(min(k, len(known[1])), metric="cosine", weights="distance")
    return float(classifier.fit(*known).score(*asked))
