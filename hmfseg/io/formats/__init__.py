"""One module or package for each file format. `hmfseg.io.format_table` lists them."""
