# shellcheck shell=bash disable=SC2154
# Part of ./dev: runs the fuzzers in tests/stress/fuzz, under ASan and UBSan.

build_fuzzers() {
    need clang-14:clang-14 llvm-symbolizer-14:llvm-14
    [ -e "$(clang-14 -print-file-name="libclang_rt.fuzzer-$(uname -m).a")" ] ||
        need libFuzzer:libclang-rt-14-dev
    need_python_tools
    configure_tests build-fuzz -DCMAKE_C_COMPILER=clang-14 -DCMAKE_BUILD_TYPE=None \
        "-DCMAKE_C_FLAGS=-O1 -gline-tables-only -fsanitize=fuzzer-no-link" \
        -DCUPOOL_SANITIZE=address,undefined -DCUPOOL_FUZZ=ON
    compile build-fuzz --target fuzz_descriptors fuzz_replies fuzz_requests fuzz_settings fuzz_dlpack
}

# run_fuzzer NAME [OPTION or SAVED INPUT...]
run_fuzzer() {
    local name=$1 folder=$root/build-fuzz leaks=1
    shift
    # Python never frees much of its own. That fuzzer counts its deleters' calls instead.
    [ "$name" != dlpack ] || leaks=0
    CUPOOL_DRIVER=$folder/tests/libcuda_sim.so CUPOOL_LIBRARY=$folder/libcupool.so CUPOOL_SIM_SEED=1 \
        PYTHONHOME=$root/.tools/python PYTHONPATH=$PYTHONPATH:$root/tests/stress/fuzz PYTHONHASHSEED=0 \
        CUPOOL_FUZZ_PYTHON=$(echo "$root"/.tools/python/lib/libpython3.*.so) \
        ASAN_OPTIONS=detect_leaks=$leaks ASAN_SYMBOLIZER_PATH=$(command -v llvm-symbolizer-14) \
        "$folder/tests/stress/fuzz/fuzz_$name" -max_len=1024 -len_control=10 -timeout=60 -detect_leaks=0 \
        "-artifact_prefix=$folder/$name-" "$@"
}

# fuzz_batch NAME RUNS [OPTION...]
fuzz_batch() {
    local log=build-fuzz/$1.log
    run_fuzzer "$1" "-runs=$2" "${@:3}" >"$log" 2>&1 ||
        die "$(grep -v '^#[0-9]\|NEW_FUNC\|fuzzer::' "$log" | tail -n 60)
the $1 fuzzer failed; to repeat it, pass the file named above to ./dev fuzz"
    sed -n "s/^#\([0-9]*\).DONE *cov: \([0-9]*\) ft: \([0-9]*\).*/$1: \1 inputs, \2 edges, \3 features/p" "$log"
}

# With no argument, one batch for each fuzzer, from a fixed seed. With SECONDS, batches from new
# seeds for that long each, which keep what they learn. With the file that a failure saved, that.
command_fuzz() {
    local entry name end saved=${1:-}
    [[ $saved == /* ]] || saved=$caller/$saved
    name=$(basename "$saved")
    [[ ${1:-1} =~ ^[1-9][0-9]*$ || -f $saved && $name =~ ^(descriptors|replies|requests|settings|dlpack)- ]] ||
        die "fuzz takes a number of seconds, or the file that a failure saved; $1 is neither"
    build_fuzzers
    if [ -f "$saved" ]; then
        run_fuzzer "${name%%-*}" "$saved"
        return
    fi
    # A batch is a new process, since the simulated driver remembers every pool and so slows down.
    for entry in descriptors:10000 replies:2000 requests:5000 settings:30000 dlpack:10000; do
        name=${entry%:*} end=$((SECONDS + ${1:-0}))
        [ -n "${1:-}" ] || fuzz_batch "$name" "${entry#*:}" -seed=1
        while [ $SECONDS -lt $end ]; do
            mkdir -p "build-fuzz/corpus/$name"
            fuzz_batch "$name" "${entry#*:}" "-max_total_time=$((end - SECONDS + 1))" "build-fuzz/corpus/$name"
        done
    done
}
