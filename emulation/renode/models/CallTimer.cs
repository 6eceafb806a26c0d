namespace Antmicro.Renode.Peripherals.LoRaIcn
{
    using System.Collections.Generic;
    using Antmicro.Renode.Peripherals.CPU;

    /// <summary>Reports the time from each entry into a function to its return, interrupts included.</summary>
    public sealed class CallTimer
    {
        public CallTimer(Board board, ulong entry)
        {
            this.board = board;
            this.entry = entry;
            cpu = board.Find<CortexM>();
            cpu.AddHook(entry, (_, address) => Enter());
        }

        private void Enter()
        {
            entered = board.Now;
            caller = cpu.LR.RawValue & ~1UL;
            if(callers.Add(caller))
            {
                cpu.AddHook(caller, (_, address) => Leave(address));
            }
        }

        private void Leave(ulong address)
        {
            if(address == caller)
            {
                board.Report("call", entry, board.Now - entered);
                caller = 0;
            }
        }

        private readonly HashSet<ulong> callers = new HashSet<ulong>();
        private readonly Board board;
        private readonly CortexM cpu;
        private readonly ulong entry;
        private ulong caller;
        private long entered;
    }
}
