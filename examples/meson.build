subdir('text')
subdir('vision')
