tilestitch_layer(distributed USES tracer)
