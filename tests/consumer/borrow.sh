#!/bin/sh
# Runs the compiler that its arguments name, but copies most of the subproject's implementation from
# the build in ONEDNNL_BUILD: those objects do not depend on the standard. What is still compiled is
# every interface, the layer that implements the lowest, the layer that uses OpenMP, and the one
# that knows which engines the build has.
previous='' object=''
for word; do
  [ "$previous" != -o ] || object=$word
  previous=$word
done
case $object in
  */libonednnl-core.a.p/* | */libonednnl-parallel.a.p/* | */libonednnl-engines.a.p/*) ;;
  subprojects/onednnl/src/*.o) exec cp "$ONEDNNL_BUILD/${object#subprojects/onednnl/}" "$object" ;;
esac
exec "$@"
