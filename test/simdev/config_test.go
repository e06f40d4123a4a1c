package simdev

import (
	"strings"
	"testing"
)

func TestAConfigThatCannotWorkIsRefused(t *testing.T) {
	nic := []Device{RoCEDevice("nic0")}
	for want, config := range map[string]Config{
		"node name":       {},
		"device name":     {Node: "a", Devices: []Device{{Name: "two words"}}},
		"no lanes make":   {Node: "a", Devices: []Device{{Name: "nic0", Ports: []Port{{Gbps: 123}}}}},
		"power of two":    {Node: "a", Devices: []Device{{Name: "nic0", Ports: []Port{{MTU: 1500}}}}},
		"has no device":   {Node: "a", Devices: nic, Faults: []Fault{DeadPath{Device: "nic1"}}},
		"is none of":      {Node: "a", Devices: nic, Faults: []Fault{Hang{Verb: "ibv_post"}}},
		"is not set":      {Node: "a", Devices: nic, Faults: []Fault{Fail{Verb: "ibv_post_send"}}},
		"takes no device": {Node: "a", Devices: nic, Faults: []Fault{Crash{Verb: "ibv_get_device_list", Device: "nic0"}}},
		"no path":         {Node: "a", Mode: Instant, Devices: nic, Faults: []Fault{FlipByte{}}},
	} {
		if _, err := config.encode(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want an error with %q", config, err, want)
		}
	}
}
