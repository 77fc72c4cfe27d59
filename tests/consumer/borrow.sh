#!/bin/sh
# Runs the compiler that its arguments name, but copies most of the subproject's implementation from
# the build in ONEDNNL_BUILD: those objects do not depend on the standard. What is still compiled is
# every interface, the layer that implements the lowest, and the layer that uses OpenMP.
previous='' object=''
for word; do
  [ "$previous" != -o ] || object=$word
  previous=$word
done
case $object in
  */libonednnl-core.a.p/* | */libonednnl-parallel.a.p/*) ;;
  subprojects/onednnl/src/*.o) exec cp "$ONEDNNL_BUILD/${object#subprojects/onednnl/}" "$object" ;;
esac
exec "$@"
