package gpuwork

import (
	"bytes"
	"fmt"
	"io/fs"
	"slices"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"

	"fabricprobe/cuda"
)

func TestReachableTellsBrokenFromWithheld(t *testing.T) {
	files := fstest.MapFS{}
	for address, information := range map[string]string{
		"0000:01:00.0": "Model: \t\t NVIDIA H100\nDevice Minor: \t 0\nGPU Excluded:\t No\n", // NVML has it
		"0000:02:00.0": "Model: \t\t Unknown\nDevice Minor: \t 1\nGPU Excluded:\t No\n",
		"0000:03:00.0": "Device Minor: \t 2\nGPU Excluded:\t No\n", // denied by the cgroup
		"0000:04:00.0": "Device Minor: \t 3\nGPU Excluded:\t Yes\n",
		"0000:05:00.0": "",
	} {
		files["proc/driver/nvidia/gpus/"+address+"/information"] = &fstest.MapFile{Data: []byte(information)}
	}
	got := reachableIn(files, []string{"0000:01:00.0"}, func(file string) bool { return file != "/dev/nvidia2" })
	if want := []string{"0000:02:00.0", "0000:05:00.0"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestPatternShowsEveryByteThatDoesNotArrive(t *testing.T) {
	if offset := bytes.IndexByte(newPattern(), 0); offset >= 0 {
		t.Errorf("the byte at %d is zero", offset)
	}
}

func TestOnlyAContainerOrACgroupExplainsAnUnknownError(t *testing.T) {
	unknown := fmt.Errorf("nvmlInit: %w", cuda.ErrUnexplained)
	if !isCutOff(unknown, nil, true) || !isCutOff(unknown, unix.EPERM, false) || !isCutOff(fs.ErrPermission, unix.EPERM, true) {
		t.Error("a cut-off process is taken for a broken driver")
	}
	if isCutOff(unknown, nil, false) || isCutOff(fs.ErrPermission, unix.EACCES, true) {
		t.Error("a broken driver, or a file's mode, is taken for a cut-off process")
	}
}
