from .perceptual import Perceptual as Perceptual
