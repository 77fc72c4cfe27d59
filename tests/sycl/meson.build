# With the option sycl it runs on Intel's CPU runtime, which has to be in that folder. Without, it
# is only a refusal, and the linter's command for the file.
if sycl_root == ''
  sycl_needs = {'dependencies': [test_dep, onednnl_dep]}
else
  sycl_needs = {
    'dependencies': [test_dep, dnnl_dep, harness_dep, examples_dep, sycl_dep, vision_dep],
    'link_with': generator,
  }
endif
test(
  'sycl',
  executable('sycl_test', 'sycl_test.cpp', override_options: test_options, kwargs: sycl_needs),
  # Only Intel's own OpenCL loader reads the first, and ./dev puts PoCL's on the search path.
  env: sycl_root == '' ? {} : {'OCL_ICD_FILENAMES': sycl_root / 'lib/libintelocl.so', 'LD_LIBRARY_PATH': ''},
  suite: slow_if_sanitized,
  timeout: 600,
)
