tune:
  name: fusion
  variants:
    Concatenate: {model.name: dsca}
    Add: {model.name: dsca-add}
