//go:build unix

package integration_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/ledger"
)

// Old publishers go on casting in their own transactions after the new code has
// migrated the database, on the connections and with the rights that they had.
func TestUpgradeKeepsOldPublishersWorking(t *testing.T) {
	r := upgradeNewRig(t)
	old := r.startOld("old")
	r.awaitReady(old)
	owner := r.startOldPublisher(r.DatabaseURL)
	limited := r.startOldPublisher(r.grantPublisherRole())
	senders := []upgradeSender{
		{"owner-tx", owner, upgradeByCastTx},
		{"owner-sql", owner, upgradeBySQL},
		{"limited-tx", limited, upgradeByCastTx},
		{"limited-sql", limited, upgradeBySQL},
	}

	// Before the upgrade, each sender has one cast that has ended and one that has not.
	for _, s := range senders {
		s.send("ended-before")
		r.awaitOld(ledger.Done, s.id("ended-before"))
	}
	r.drain(old)
	for _, s := range senders {
		s.send("queued-before")
	}
	_, err := r.ledger.Migrate(t.Context())
	r.must(err)

	// No consumer is running, so what is sent now stays queued.
	sent := []string{"ended-before", "queued-before", "sent-after"}
	want := upgradeCasts{}
	for _, s := range senders {
		s.send("sent-after")
		s.sendAndRollBack("rolled-back")
		r.await(s.id("sent-after"), ledger.Queued)
		for _, name := range sent {
			want[s.id(name)] = ledger.Cast{}
		}
	}
	r.checkResendsChangeNothing(senders, sent)

	current := r.startNew()
	r.awaitReady(current)
	r.awaitEnded(len(want))
	r.checkResendsChangeNothing(senders, sent)

	// Whatever a resend or a rollback had wrongly put in the outbox is ahead of
	// these, so it has been delivered by the time that they end.
	for _, s := range senders {
		s.send("final")
		want[s.id("final")] = ledger.Cast{}
	}
	r.awaitEnded(len(want))
	r.drain(current)

	after := r.listNew()
	equal(t, "the casts in the ledger", after.ids(), want.ids())
	for id := range want {
		r.checkDone(after, id)
	}
	equal(t, "tries of casts that were rolled back", r.number(`select count(*) from tries where id like '%rolled-back'`), 0)
}

// grantPublisherRole creates a role with only the grant that the manual asks
// for, and returns a URL whose connections have that role's rights.
func (r *upgradeRig) grantPublisherRole() string {
	r.t.Helper()
	role := r.newRole()
	r.exec(`grant usage on schema lateack to ` + role)

	address, err := url.Parse(r.DatabaseURL)
	r.must(err)
	query := address.Query()
	query.Set("role", role)
	address.RawQuery = query.Encode()

	listing := r.command(r.oldProgram, "list").Setenv("DATABASE_URL", address.String()).Run()
	if !strings.Contains(listing.Stderr, "SQLSTATE 42501") { // insufficient_privilege
		r.t.Fatalf("the publisher's role should be unable to read the ledger, but listing gave %+v", listing)
	}
	return address.String()
}

// checkResendsChangeNothing has each sender repeat its casts, which is no error,
// and then reuse their ids with another body, which is one.
func (r *upgradeRig) checkResendsChangeNothing(senders []upgradeSender, names []string) {
	r.t.Helper()
	before := r.listNew()
	for _, s := range senders {
		for _, name := range names {
			s.send(name)
			failure := s.sendAnotherBody(name)
			if !strings.Contains(failure, "already has a different cast") {
				r.t.Errorf("another body for %s, which is %s: got the error %q, want a refusal of the id",
					s.id(name), before[s.id(name)].State, failure)
			}
		}
	}
	after := r.listNew()
	equal(r.t, "the casts after the resends", after.ids(), before.ids())
	for id, cast := range after {
		equal(r.t, id+" after the resends", r.asJSON(cast), r.asJSON(before[id]))
	}
}

// An upgradeSender is one role's use of one transactional route.
type upgradeSender struct {
	prefix    string // of its casts' ids
	publisher *upgradePublisher
	route     upgradeRoute
}

func (s upgradeSender) id(name string) string { return s.prefix + "-" + name }

func (s upgradeSender) send(name string) {
	s.publisher.r.t.Helper()
	s.publisher.send(s.route, lateack.Message{ID: s.id(name)})
}

func (s upgradeSender) sendAndRollBack(name string) {
	s.publisher.r.t.Helper()
	failure := s.publisher.request(upgradeRequest{Route: s.route, RollBack: true, Message: lateack.Message{ID: s.id(name)}})
	equal(s.publisher.r.t, "the error of "+s.id(name), failure, "")
}

func (s upgradeSender) sendAnotherBody(name string) (failure string) {
	s.publisher.r.t.Helper()
	m := lateack.Message{ID: s.id(name), Data: upgradeScript{EmitAt: "first"}}
	return s.publisher.request(upgradeRequest{Route: s.route, Message: m})
}
