package tests

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func codeBlock(t *testing.T, page, language string) string {
	text, err := os.ReadFile(page)
	check(t, err)
	return regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindStringSubmatch(string(text))[1]
}

// The module is copied, so it can use nothing else from the checkout.
func TestTheReadmesProgramPaysOnce(t *testing.T) {
	const readme = "../../clients/go/README.md"
	url, checkout, project := startLedger(t).url, t.TempDir(), t.TempDir()
	check(t, os.CopyFS(filepath.Join(checkout, "clients/go"), os.DirFS(filepath.Dir(readme))))
	run := func(script string) string {
		command := exec.Command("sh", "-ec", script)
		command.Dir = project
		output, err := command.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", script, err, output)
		}
		return string(output)
	}

	program := strings.ReplaceAll(codeBlock(t, readme, "go"), "http://127.0.0.1:50051", url)
	check(t, os.WriteFile(filepath.Join(project, "main.go"), []byte(program), 0o600))
	run("go mod init payout\n" + strings.ReplaceAll(codeBlock(t, readme, "sh"), "CHECKOUT", checkout))
	printed := run("go build && ./payout && ./payout")
	expected := `^paying, with the key \S+\nOUTCOME_ACQUIRED 201 paid\nOUTCOME_REPLAYED 201 paid\n$`
	if !regexp.MustCompile(expected).MatchString(printed) {
		t.Errorf("the program printed %q", printed)
	}
}
