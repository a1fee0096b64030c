tilestitch_layer(compiler USES runtime)
