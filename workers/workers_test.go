// These tests need no servers. TestWorkerConformance, in test/integration, runs both runtimes under a consumer.
package workers_test

import (
	"testing"

	"github.com/lateack/lateack/internal/tools/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestPythonUnitTests(t *testing.T) {
	t.Parallel()
	got := testenv.Command(t, testenv.Python(t), "testdata/test_run.py").Setenv("PYTHONPATH", "python").Run()
	if got.Code != 0 {
		t.Errorf("exit status %d", got.Code)
	}
}

func TestNodeUnitTests(t *testing.T) {
	t.Parallel()
	if got := testenv.Command(t, testenv.Need(t, "node"), "testdata/run.test.js").Run(); got.Code != 0 {
		t.Errorf("exit status %d", got.Code)
	}
}
