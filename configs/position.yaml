tune:
  name: position
  variants:
    Sparse position: {model.name: dsca}
    No position: {model.name: dsca-no-pe}
