executable('shipper', 'shipper.cpp', dependencies: sdk_dep, override_options: test_options)
