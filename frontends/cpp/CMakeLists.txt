tilestitch_layer(tracer USES serving)
