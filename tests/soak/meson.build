soak = executable(
  'soak',
  'soak.cpp',
  include_directories: '..',
  dependencies: onednnl_dep,
  override_options: test_options,
)
test('soak', soak, args: '5', suite: slow_if_sanitized, timeout: 120)
