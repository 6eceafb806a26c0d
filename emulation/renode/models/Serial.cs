namespace Antmicro.Renode.Peripherals.LoRaIcn
{
    using System;
    using System.Collections.Generic;
    using System.Linq;
    using Antmicro.Renode.Core;

    /// <summary>UARTE, and the 115200-baud line from it to the board's debugger.</summary>
    public sealed class Uarte : NrfPeripheral
    {
        public Uarte(IMachine machine, int txPin, int rxPin) : base(machine)
        {
            this.txPin = txPin;
            this.rxPin = rxPin;
            sending = NewAlarm();
        }

        /// <summary>Queues bytes from the host. Those that find the receiver off are lost.</summary>
        public void Feed(byte[] bytes)
        {
            foreach(var value in bytes.Take(LineCapacity - line.Count))
            {
                line.Enqueue(value);
            }
            if(!arriving.IsSet)
            {
                StartByte();
            }
        }

        public override void Reset()
        {
            base.Reset();
            fifo.Clear();
            isListening = isFilling = false;
            Board.Find<Gpio>().Drive(rxPin, true);
        }

        protected override bool Trigger(long task)
        {
            switch(task)
            {
            case StartRx:
                isListening = IsUsable(PselRxd, rxPin);
                Fill();
                Raise(RxStarted);
                Drain();
                return true;
            case StopRx:
                isListening = false;
                EndFill();
                Raise(RxTo);
                return true;
            case FlushRx:
                Fill();
                Drain();
                EndFill();
                return true;
            case StartTx:
                StartSending();
                return true;
            case StopTx:
                if(sending.IsSet)
                {
                    EndSending(outgoing.Length - (int)Math.Max(0, (sending.Due - Board.Now) / ByteTime));
                }
                Raise(TxStopped);
                return true;
            default:
                return false;
            }
        }

        protected override void Write(long offset, uint value)
        {
            this[offset] = offset == ErrorSrc ? this[offset] & ~value : value;
            if(offset == Enable && value != Enabled)
            {
                isListening = isFilling = false;
                sending.Cancel();
                fifo.Clear();
            }
        }

        private bool IsUsable(long select, int pin)
        {
            var usable = this[Enable] == Enabled && this[select] == pin && this[BaudRate] == Baud115200 && this[Config] == 0;
            if(!usable)
            {
                Violation($"the debugger's line needs an enabled UARTE at 115200 8N1 on pin {pin}");
            }
            return usable;
        }

        private void StartSending()
        {
            if(IsUsable(PselTxd, txPin) && Board.CanDma(this[TxdPtr], this[TxdMaxCnt]))
            {
                outgoing = Board.Machine.SystemBus.ReadBytes(this[TxdPtr], (int)this[TxdMaxCnt]);
                sending.Set(Board.Now + outgoing.Length * ByteTime, () => EndSending(outgoing.Length));
                Raise(TxStarted);
            }
        }

        private void EndSending(int count)
        {
            sending.Cancel();
            Board.Report("serial", Convert.ToHexString(outgoing, 0, count));
            Testbed.AwaitAnswer(Board);
            this[TxdAmount] = (uint)count;
            Raise(TxdRdy);
            Raise(EndTx);
        }

        /// <summary>The pin shows only the start bit, which is enough to wake a sleeping chip.</summary>
        private void StartByte()
        {
            if(!line.TryDequeue(out var value))
            {
                return;
            }
            var heardStart = isListening;
            Board.Find<Gpio>().Drive(rxPin, false);
            Board.Find<Gpio>().Drive(rxPin, true);
            arriving.Set(Board.Now + ByteTime, () =>
            {
                if(heardStart && isListening)
                {
                    Receive(value);
                }
                StartByte();
            });
        }

        private void Receive(byte value)
        {
            fifo.Enqueue(value);
            if(fifo.Count > FifoSize)
            {
                fifo.Dequeue();
                this[ErrorSrc] |= Overrun;
                Raise(Error);
            }
            Drain();
        }

        private void Fill()
        {
            target = this[RxdPtr];
            room = this[RxdMaxCnt];
            filled = 0;
            isFilling = room > 0 && Board.CanDma(target, room);
        }

        private void Drain()
        {
            while(isFilling && fifo.TryDequeue(out var value))
            {
                Board.Machine.SystemBus.WriteByte(target + filled++, value);
                Raise(RxdRdy);
                if(filled == room)
                {
                    EndFill();
                }
            }
        }

        private void EndFill()
        {
            if(!isFilling)
            {
                return;
            }
            isFilling = false;
            this[RxdAmount] = filled;
            Raise(EndRx);
            if(isListening && (HasShort(EndRxStartRx) || HasShort(EndRxStopRx)))
            {
                Trigger(HasShort(EndRxStartRx) ? StartRx : StopRx);
            }
        }

        private const long ByteTime = 87;
        private const int FifoSize = 4, LineCapacity = 1 << 16, EndRxStartRx = 5, EndRxStopRx = 6;
        private const uint Enabled = 8, Baud115200 = 0x01D60000, Overrun = 1;
        private const long StartRx = 0x000, StopRx = 0x004, StartTx = 0x008, StopTx = 0x00C, FlushRx = 0x02C;
        private const long RxdRdy = 0x108, EndRx = 0x110, TxdRdy = 0x11C, EndTx = 0x120, Error = 0x124;
        private const long RxTo = 0x144, RxStarted = 0x14C, TxStarted = 0x150, TxStopped = 0x158;
        private const long ErrorSrc = 0x480, PselTxd = 0x50C, PselRxd = 0x514, BaudRate = 0x524, Config = 0x56C;
        private const long RxdPtr = 0x534, RxdMaxCnt = 0x538, RxdAmount = 0x53C;
        private const long TxdPtr = 0x544, TxdMaxCnt = 0x548, TxdAmount = 0x54C;

        private readonly Queue<byte> line = new Queue<byte>();
        private readonly Queue<byte> fifo = new Queue<byte>();
        private readonly Alarm arriving = new Alarm();
        private readonly Alarm sending;
        private readonly int txPin, rxPin;
        private byte[] outgoing;
        private uint target, room, filled;
        private bool isListening, isFilling;
    }

    /// <summary>SPIM. A transfer holds the processor until it ends, as polling for its end would.</summary>
    public sealed class Spim : NrfPeripheral
    {
        public Spim(IMachine machine) : base(machine) { }

        protected override bool Trigger(long task)
        {
            if(task == Start && IsUsable())
            {
                Transfer();
            }
            return task == Start;
        }

        private bool IsUsable()
        {
            // From 125 kHz to 8 MHz the register has one bit set. The SX1276 takes 10 MHz at most.
            var frequency = this[Frequency];
            var isSlowEnough = frequency >= Slowest && (frequency & (frequency - 1)) == 0;
            if(this[Enable] != Enabled || this[Config] != 0 || !isSlowEnough)
            {
                Violation("the SX1276 needs an enabled SPIM in mode 0, most significant bit first, at 8 MHz or less");
                return false;
            }
            if(!Board.Find<Shield>().IsWiredTo(this[PselSck], this[PselMosi], this[PselMiso]))
            {
                Violation("its pins are not those of the shield");
                return false;
            }
            return Board.CanDma(this[TxdPtr], this[TxdMaxCnt]) && Board.CanDma(this[RxdPtr], this[RxdMaxCnt]);
        }

        private void Transfer()
        {
            var bus = Board.Machine.SystemBus;
            var length = Math.Max(this[TxdMaxCnt], this[RxdMaxCnt]);
            for(var index = 0u; index < length; index++)
            {
                var sent = index < this[TxdMaxCnt] ? bus.ReadByte(this[TxdPtr] + index) : (byte)this[Orc];
                var received = Board.Find<Shield>().Exchange(sent);
                if(index < this[RxdMaxCnt])
                {
                    bus.WriteByte(this[RxdPtr] + index, received);
                }
            }
            this[TxdAmount] = this[TxdMaxCnt];
            this[RxdAmount] = this[RxdMaxCnt];
            Board.Stall(StartTime + length * SlowestByteTime / (this[Frequency] / Slowest));
            foreach(var raised in new[] { Started, EndRx, EndTx, End })
            {
                Raise(raised);
            }
        }

        private const uint Enabled = 7, Slowest = 0x02000000;
        private const long StartTime = 1, SlowestByteTime = 64;
        private const long Start = 0x010, EndRx = 0x110, End = 0x118, EndTx = 0x120, Started = 0x14C;
        private const long PselSck = 0x508, PselMosi = 0x50C, PselMiso = 0x510, Frequency = 0x524, Config = 0x554, Orc = 0x5C0;
        private const long RxdPtr = 0x534, RxdMaxCnt = 0x538, RxdAmount = 0x53C;
        private const long TxdPtr = 0x544, TxdMaxCnt = 0x548, TxdAmount = 0x54C;
    }
}
