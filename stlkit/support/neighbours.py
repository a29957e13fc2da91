"""The vote among nearest neighbours, which both training and evaluation take."""

import numpy as np

Examples = tuple[np.ndarray, np.ndarray]  # features and their targets


def knn_answers(known: Examples, asked: Examples, k: int = 20) -> np.ndarray:
    """Whether the vote names each of `asked` rightly."""
    from sklearn.neighbors import KNeighborsClassifier  # slow to import

    classifier = KNeighborsClassifier(min(k, len(known[1])), metric="cosine", weights="distance")
    return classifier.fit(*known).predict(asked[0]) == asked[1]
