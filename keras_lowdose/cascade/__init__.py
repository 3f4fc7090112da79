"""The paper's figure: layers, stages and the model that joins them."""
