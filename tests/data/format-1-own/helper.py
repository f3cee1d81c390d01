def squashed(gradient):
    return gradient.tanh()
