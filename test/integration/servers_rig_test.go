//go:build unix

package integration_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap/zaptest/observer"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/servers"
	"github.com/lateack/lateack/internal/tools/testenv"
)

// serversPassword is the password of every account that these tests make.
const serversPassword = "hush-hush"

// A serversSite is a private broker and Postgres with restricted accounts, as an administrator would hand them over.
type serversSite struct {
	broker   *servers.RabbitMQ
	postgres *servers.Server
}

// These share the private servers. Each has its own database and queues.
func TestServersThatOthersAdminister(t *testing.T) {
	t.Parallel()
	site := &serversSite{broker: serversBroker(t), postgres: serversPostgres(t)}
	for name, test := range map[string]func(*testing.T, *serversSite){
		"the documented rights are enough":   serversLeastPrivilege,
		"the rights for an exchange":         serversExchangeRights,
		"a refused transient queue":          serversTransientQueue,
		"a reader cannot cast":               serversReaderCannotCast,
		"a schema made by an administrator":  serversOwnSchemaOnly,
		"a consumer without configure":       serversNoConfigure,
		"a consumer without write":           serversNoWrite,
		"a consumer without read":            serversNoRead,
		"refusals are named at once":         serversRefusals,
		"a limit on queues":                  serversQueueLimit,
		"a queue that does not answer":       serversBrokenQueue,
		"pause and resume with busy slots":   serversOneSubscription,
		"a role's settings":                  serversRoleSettings,
		"a login that takes on another role": serversSetRole,
		"check reports rights":               serversCheckRights,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, site)
		})
	}
}

// serversManual returns the text of docs/servers.md after the first from, up to the next to.
func serversManual(t *testing.T, from, to string) string {
	t.Helper()
	page, err := os.ReadFile("../../docs/servers.md")
	if err != nil {
		t.Fatal(err)
	}
	_, rest, found := strings.Cut(string(page), from)
	if !found {
		t.Fatalf("docs/servers.md lacks %q", from)
	}
	text, _, _ := strings.Cut(rest, to)
	return text
}

type serversPermissions struct{ configure, write, read string }

// serversDocumented returns a row of the manual's table of permissions, for the queues that a pattern matches.
func serversDocumented(t *testing.T, user, queues string) serversPermissions {
	row := serversManual(t, "\n| "+user+" | `", "` |\n")
	cells := strings.Split(strings.NewReplacer(`\|`, "|", "orders", queues).Replace(row), "` | `")
	return serversPermissions{configure: cells[0], write: cells[1], read: cells[2]}
}

// serversBroker has the manual's users for the queue orders and for the exchange events,
// users who each lack something, and a virtual host with room for one work queue.
func serversBroker(t *testing.T) *servers.RabbitMQ {
	everything := serversPermissions{".*", ".*", ".*"}
	router := serversDocumented(t, "consumer", "routed")
	router.write += "|^routed$|^events$"
	router.read += "|^events$"
	accounts := map[string]serversPermissions{
		"guest":        everything,
		"consumer":     serversDocumented(t, "consumer", "orders"),
		"publisher":    serversDocumented(t, "publisher", "orders"),
		"caller":       serversDocumented(t, "publisher that calls", "orders"),
		"operator":     serversDocumented(t, "operator, reader", "orders"),
		"router":       router,
		"announcer":    {configure: "^$", write: "^events$", read: "^$"},
		"no-configure": {configure: "^$", write: ".*", read: ".*"},
		"no-write":     {configure: "^$", write: "^$", read: ".*"},
		"no-read":      {configure: ".*", write: ".*", read: "^readable"},
	}
	type object = map[string]any
	var users, permissions []object
	permit := func(user, vhost string, may serversPermissions) {
		permissions = append(permissions, object{"user": user, "vhost": vhost, "configure": may.configure, "write": may.write, "read": may.read})
	}
	for user, may := range accounts {
		password := serversPassword
		if user == "guest" {
			password = "guest"
		}
		users = append(users, object{"name": user, "password": password, "tags": ""})
		permit(user, "/", may)
	}
	permit("guest", "limited", everything)
	definitions, err := json.Marshal(object{
		"users": users, "permissions": permissions, "vhosts": []object{{"name": "/"}, {"name": "limited"}},
		"parameters": []object{{"vhost": "limited", "component": "vhost-limits", "name": "limits", "value": object{"max-queues": 2}}},
	})
	if err != nil {
		t.Fatal(err)
	}
	broker := testenv.Broker(t, "load_definitions = "+serversFile(t, "definitions.json", string(definitions)))
	// RabbitMQ 3.10 has neither setting, and would refuse them in its configuration file.
	_, err = broker.Ctl("eval", `application:set_env(rabbit, consumer_max_per_channel, 1),
		application:set_env(rabbit, permit_deprecated_features, #{transient_nonexcl_queues => false}),
		catch rabbit_feature_flags:enable(transient_nonexcl_queues).`)
	if err != nil {
		t.Fatal(err)
	}
	return broker
}

// serversPostgres has roles with no rights yet, which must give their passwords.
func serversPostgres(t *testing.T) *servers.Server {
	postgres := testenv.Postgres(t)
	r := rigOn(t, testenv.NewOn(t, "", postgres.URL))
	for _, role := range []string{"migrator", "consumer", "publisher", "operator", "reader", "analyst", "deputy"} {
		r.exec(fmt.Sprintf("create role %s login password '%s'", role, serversPassword))
	}
	r.exec(`do $$ begin
		execute format('copy (values (%L), (%L)) to %L', 'host all postgres all trust', 'host all all all md5', current_setting('hba_file'));
	end $$`)
	r.must(postgres.Stop())
	r.must(postgres.Start(t.Context()))
	return postgres
}

func serversFile(t testing.TB, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// rig has the administrator's access to both servers.
func (s *serversSite) rig(t *testing.T) *faultRig { return faultOn(t, s.broker.URL, s.postgres.URL) }

// serversAs returns a server's URL with another login.
func serversAs(t testing.TB, user, serverURL string) string {
	u, err := url.Parse(serverURL)
	if err != nil {
		t.Fatal(err)
	}
	u.User = url.UserPassword(user, serversPassword)
	return u.String()
}

// serversHost returns the host and port of a URL.
func serversHost(t testing.TB, serverURL string) string {
	u, err := url.Parse(serverURL)
	if err != nil {
		t.Fatal(err)
	}
	return u.Host
}

func (r *rig) databaseName() (name string) {
	r.must(r.DB.QueryRow(r.t.Context(), `select current_database()`).Scan(&name))
	return name
}

func (r *rig) migrate() {
	r.t.Helper()
	_, err := r.ledger.Migrate(r.t.Context())
	r.must(err)
}

// consumerCommand prepares the consumer command with the given words.
func (r *rig) consumerCommand(words ...string) *testenv.Process {
	return r.Command(testenv.Build(r.t, "./cmd/consumer"), words...)
}

// serversYAML writes a configuration in which each of the queues has a pipeline that does nothing.
func serversYAML(t testing.TB, queues ...string) string {
	text := "queues:\n"
	for _, queue := range queues {
		text += fmt.Sprintf("- {name: %s, pipelines: [{method: m, stages: [{name: s, exec: [cat]}]}]}\n", queue)
	}
	return serversFile(t, "lateack.yaml", text)
}

func (r *rig) declareQueue(name string, args amqp.Table) {
	r.t.Helper()
	_, err := r.Channel().QueueDeclare(name, true, false, false, false, args)
	r.must(err)
}

// publisherAt returns a publisher to the rig's queue through another URL.
func (r *rig) publisherAt(brokerURL string) *lateack.Publisher {
	pub, err := lateack.NewPublisher(lateack.PublisherConfig{BrokerURL: brokerURL, Queue: r.queue, Timeout: testenv.Timeout})
	r.must(err)
	r.t.Cleanup(pub.Close)
	return pub
}

// startUnready is run for a consumer that is not expected to become ready.
func (r *rig) startUnready(cfg lateack.Config) *lateack.Consumer {
	consumer, err := lateack.NewConsumer(cfg)
	r.must(err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- consumer.Run(ctx) }()
	r.t.Cleanup(func() {
		cancel()
		if err := <-done; err != nil {
			r.t.Error(err)
		}
	})
	return consumer
}

func serversAwaitLog(t testing.TB, logs *observer.ObservedLogs, text string) {
	t.Helper()
	cliAwaitText(t, func() string { return fmt.Sprint(logs.All()) }, text)
}

func serversWantError(t testing.TB, what string, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("%s: got %v, want an error with %q", what, err, text)
	}
}
