package pcie_test

import (
	"encoding/json"
	"testing"

	"fabricprobe/pcie"
)

func TestParseAddress(t *testing.T) {
	for text, want := range map[string]pcie.Address{
		"8d:10.0": "0000:8d:10.0", "0000:8D:1F.7": "0000:8d:1f.7", "10000:e0:06.0": "10000:e0:06.0",
		"00000000:19:00.0": "0000:19:00.0", "00010000:01:00.0": "10000:01:00.0",
		"": "", "8d:20.0": "", "8d:10.8": "", "0:8d:10.0": "", "0000:8d:10.0;": "", "$(x):8d:10.0": "", "8g:10.0": "",
	} {
		if got, err := pcie.ParseAddress(text); got != want || (err == nil) != (want != "") {
			t.Errorf("ParseAddress(%q) = %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestWideDomainsSortLast(t *testing.T) {
	if pcie.Address("10000:00:00.0").Compare("ffff:00:00.0") <= 0 {
		t.Error("domain 10000 sorts before ffff")
	}
}

func TestJSONRefusesWhatIsNoAddress(t *testing.T) {
	var f pcie.Function
	if err := json.Unmarshal([]byte(`{"address": "0000:00:01.0; reboot"}`), &f); err == nil {
		t.Errorf("decoded the address %q", f.Address)
	}
}
