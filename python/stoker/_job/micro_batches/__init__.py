"""The torch side of `stoker.ddp.MicroBatches`. src/stoker/ddp/ plans what each rank does."""
