"""Reading the cells of an Arrow column as keys, numbers, lists or times, whatever type a file gave them."""
