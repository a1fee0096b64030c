tilestitch_layer(serving USES driver)
