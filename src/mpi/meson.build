layers = {
  'mpi-ranks': {
    'apart': files('ranks.cpp'),
    'imports': ['onednnl.mpi.ranks', 'onednnl.io', 'onednnl.train'],
    'deps': [found['mpi'], declare_dependency(compile_args: '-DOMPI_SKIP_MPICXX')],
  },
}
