package safetext

import (
	"os/exec"
	"testing"
)

func TestTerminal(t *testing.T) {
	for in, want := range map[string]string{
		"mlx5_0:1 µs ─": "mlx5_0:1 µs ─",
		"a\x1b[2Jb":     `a\x1b[2Jb`,
		"a\r\nb\t":      `a\r\nb\t`,
		"\u009b\u202e":  `\u009b\u202e`,
		"\xff\x7f":      `\xff\x7f`,
	} {
		if got := Terminal(in); got != want {
			t.Errorf("Terminal(%q) = %q, want %q", in, got, want)
		}
	}
}

func TestShellQuotesWhatZshWouldTakeForAProgram(t *testing.T) {
	for word, want := range map[string]string{"=mlx5_0:1": "'=mlx5_0:1'", "A==mlx5_0": "A==mlx5_0", "=a b": "'=a b'"} {
		if got := Shell(word); got != want {
			t.Errorf("Shell(%q) = %s, want %s", word, got, want)
		}
	}
}

func TestShellWordsReachTheCommandUnchanged(t *testing.T) {
	for _, word := range []string{"mlx5_0", "", "a b", "$(echo x)", "`echo x`", "it's", "a;b", "*", `a\b`} {
		got, err := exec.CommandContext(t.Context(), "sh", "-c", "printf %s "+Shell(word)).Output()
		if err != nil || string(got) != word {
			t.Errorf("%q came through as %q, %v", word, got, err)
		}
	}
}
