protocol = static_library('protocol', 'protocol.cpp', override_options: cpp_std, build_by_default: false)
ours = declare_dependency(sources: 'baseline.cpp', dependencies: [examples_dep, hwy_dep])
workers = {
  'probe': {'dependencies': openmp_dep, 'cpp_args': '-march=native'},
  'worker': {'dependencies': ours},
}
if with_onnx
  workers += {'imported_worker': {'dependencies': [ours, onnx_dep]}}
endif
if cxx.has_header('onnxruntime/core/session/onnxruntime_cxx_api.h')
  workers += {'ort_worker': {'dependencies': [json_dep, dependency('dl')]}}
endif
programs = []
foreach name, settings : workers
  programs += executable(
    name,
    name + '.cpp',
    link_with: protocol,
    override_options: cpp_std + (name == 'probe' ? [] : ['optimization=1']),
    build_by_default: false,
    kwargs: settings,
  )
endforeach
alias_target('workers', programs)
executable(
  'gpu_worker',
  'gpu/worker.cpp',
  link_with: protocol,
  dependencies: examples_dep,
  override_options: glue_options,
  build_by_default: false,
)
