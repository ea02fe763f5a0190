"""What `mempool compare` is made of: contenders, their race, its verdict, and the text of it."""
