# High patches embedded one by one, or by a convolution within their region.
tune:
  name: embedding
  variants:
    MLP: {model.name: dsca}
    Conv2D: {model.name: dsca-conv2d}
