twins = []
foreach name : ['named', 'unnamed']
  twins += executable(name, name + '.cpp', dependencies: onednnl_dep, override_options: test_options)
endforeach
test('names_keep_the_plan', python, args: [files('run.py'), twins], suite: slow_if_sanitized)
