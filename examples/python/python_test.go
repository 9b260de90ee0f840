package python_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/lateack/lateack/internal/tools/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestACallIsAnswered(t *testing.T) {
	env := testenv.New(t)
	queue := env.Queue("shop")
	runtime, err := filepath.Abs("../../workers/python")
	if err != nil {
		t.Fatal(err)
	}
	consumer := env.Command(testenv.Build(t, "./cmd/consumer"), "run", "--config", "lateack.yaml")
	path := filepath.Dir(testenv.Python(t)) + string(os.PathListSeparator) + os.Getenv("PATH")
	consumer.Setenv("PATH", path).Setenv("PYTHONPATH", runtime).Setenv("QUEUE", queue).Start()

	got := env.Run(testenv.Build(t, "./cmd/publisher"), "call", "--queue", queue, `{"cents": 500}`)
	if !regexp.MustCompile(`paid 500 under [0-9a-f]{32}`).MatchString(got.Stdout) {
		t.Errorf("the call printed %q", got.Stdout)
	}
	consumer.Signal(os.Interrupt)
	if code := consumer.Wait(); code != 0 {
		t.Errorf("exit status %d", code)
	}
}

func TestTheREADMEShowsTheseFiles(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	for _, name := range []string{"shop.py", "lateack.yaml"} {
		if !strings.Contains(read("../../README.md"), read(name)) {
			t.Errorf("the README does not have %s as it is", name)
		}
	}
}
