tilestitch_layer(autotune USES codegen)
