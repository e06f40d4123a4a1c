package observe

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestDevicesAreTracedToTheirPCIFunctions(t *testing.T) {
	root := t.TempDir()
	const gpu, nic = "sys/devices/pci0000:80/0000:8a:00.0", "sys/devices/pci0000:00/0000:1b:00.0"
	for name, text := range map[string]string{
		gpu + "/local_cpulist": "64-127\n", nic + "/local_cpulist": "0-63\n", nic + "/virtio1/uevent": "",
		"proc/driver/nvidia/gpus/0000:8a:00.0/information": "Model: \t\t NVIDIA H100\nDevice Minor: \t 4\n",
		"sys/class/infiniband_verbs/uverbs0/ibdev":         "mlx5_0\n",
		"sys/class/infiniband_verbs/uverbs1/ibdev":         "rxe0\n",
		"sys/class/infiniband_verbs/uverbs2/ibdev":         "siw0\n",
		"sys/class/infiniband/rxe0/parent":                 "eth1\n",
	} {
		path := filepath.Join(root, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	for name, target := range map[string]string{
		"sys/bus/pci/devices/0000:8a:00.0": gpu, "sys/class/drm/renderD128/device": gpu,
		"sys/class/infiniband/mlx5_0/device": nic, "sys/class/net/eth1/device": nic + "/virtio1",
	} {
		path := filepath.Join(root, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.Symlink(filepath.Join(root, target), path)); err != nil {
			t.Fatal(err)
		}
	}
	finder := deviceFinder{root: root}
	for path, want := range map[string]string{
		"/dev/nvidia4": "&{nvidia4 0000:8a:00.0 64-127}", "/dev/dri/renderD128": "&{renderD128 0000:8a:00.0 64-127}",
		"/dev/infiniband/uverbs0": "&{mlx5_0 0000:1b:00.0 0-63}", "/dev/infiniband/uverbs1": "&{rxe0 0000:1b:00.0 0-63}",
		"/dev/infiniband/uverbs2": "&{siw0  }", "/dev/nvidiactl": "<nil>", "/dev/nvidia40": "<nil>", "/dev/null": "<nil>",
	} {
		if got := fmt.Sprint(finder.lookUp(path)); got != want {
			t.Errorf("%s is %s, want %s", path, got, want)
		}
	}
}
