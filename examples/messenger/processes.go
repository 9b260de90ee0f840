package main

// message is what processes send each other. One with no target is a spawn.
type message struct {
	Target, From, Action string `json:",omitempty"`
	Recipient, Process   string `json:",omitempty"`
	Transfer             string `json:",omitempty"` // on a notice, the id of its transfer
}

type assignment struct {
	Message   string
	Processes []string
}

type result struct {
	Messages, Spawns []message
	Assignments      []assignment
}

// hire starts a chain of nine casts, two of them transfers.
var hire = message{Target: "factory", Action: "Hire"}

// evaluate stands in for the code of the processes. A factory spawns a worker and
// assigns it the news. The worker pays a shop, and the shop pays its owner's wallet.
func evaluate(process, id string, m message) (r result) {
	pay := func(recipient string) []message {
		return []message{{Target: "token", From: process, Action: "Transfer", Recipient: recipient}}
	}
	switch {
	case m.Action == "Hire":
		r.Spawns = []message{{From: process}}
	case m.Action == "Spawned" && process == "factory":
		r.Assignments = []assignment{{Message: id, Processes: []string{m.Process}}}
	case m.Action == "Spawned":
		r.Messages = pay("shop")
	case m.Action == "Transfer":
		r.Messages = []message{
			{Target: m.From, From: process, Action: "Debit-Notice", Transfer: id},
			{Target: m.Recipient, From: process, Action: "Credit-Notice", Transfer: id},
		}
	case m.Action == "Credit-Notice":
		r.Messages = pay("wallet-owner")
	}
	return r
}
